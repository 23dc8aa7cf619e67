# The linters of .ci/run, in the versions that uv.lock has.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check --fix
        entry: uv run --locked ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: uv run --locked ruff format
        language: system
        types: [python]
      - id: mypy
        name: mypy --strict src
        entry: uv run --locked mypy --strict src
        language: system
        types: [python]
        pass_filenames: false
      - id: import-linter
        name: lint-imports
        entry: uv run --locked lint-imports
        language: system
        types: [python]
        pass_filenames: false
