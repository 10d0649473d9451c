from asrbatch.kaldi_io.writer import ArkWriter as ArkWriter
