version: v2
breaking:
  # Names count too: they are the keys of `--json`.
  use: [PACKAGE]
