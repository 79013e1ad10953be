version: "2"
run:
  build-tags: [e2e, guest]
  allow-parallel-runners: true
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, unconvert]
formatters:
  enable: [gofmt]
