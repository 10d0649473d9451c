from asrbatch.kaldi_io.archive import Entry as Entry
from asrbatch.kaldi_io.archive import read_entries as read_entries
