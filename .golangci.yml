version: "2"

linters:
  default: standard
  enable:
    - errorlint
    - gocritic
    - misspell
    - revive
    - unconvert
    - unparam
  settings:
    revive:
      # Rules that find mistakes; none that ask for boilerplate.
      rules:
        - name: atomic
        - name: constant-logical-expr
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: identical-branches
        - name: indent-error-flow
        - name: modifies-value-receiver
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unconditional-recursion
        - name: unreachable-code
        - name: waitgroup-by-value
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
