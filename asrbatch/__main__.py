from asrbatch.cli import console

raise SystemExit(console())
