version: v2
plugins:
  - local: protoc-gen-es
    out: gen
    opt: import_extension=js
