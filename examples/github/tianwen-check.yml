# Copy this to .github/workflows/. Set the repository variables TIANWEN_REPOSITORY (the git URL to build Tianwen from)
# and TIANWEN_COMMIT, and add what your agent needs: its set-up steps, and its key in the `env` of the check.
name: Skills

on: pull_request

permissions:
  contents: read

# One at a time, so that each run finds the ledger of the one before.
concurrency: tianwen-${{ github.ref }}

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      # This is the merge commit, whose first parent is the base branch.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false

      - id: binary
        uses: actions/cache/restore@v4
        with:
          path: ~/.cargo/bin/tianwen
          key: tianwen-binary-${{ runner.os }}-${{ runner.arch }}-${{ vars.TIANWEN_COMMIT }}
      - if: steps.binary.outputs.cache-hit != 'true'
        run: cargo install --locked --no-default-features --git "$REPOSITORY" --rev "$COMMIT" tianwen
        env:
          REPOSITORY: ${{ vars.TIANWEN_REPOSITORY }}
          COMMIT: ${{ vars.TIANWEN_COMMIT }}
      - if: steps.binary.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ~/.cargo/bin/tianwen
          key: ${{ steps.binary.outputs.cache-primary-key }}

      # With the ledger, a verdict stands, no Run is paid for twice, and each further attempt needs more evidence.
      - id: ledger
        uses: actions/cache/restore@v4
        with:
          path: ~/.local/share/tianwen/ledger
          key: tianwen-ledger-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: tianwen-ledger-

      - run: tianwen check --against HEAD^1 --new-protocol --markdown "$GITHUB_STEP_SUMMARY" --junit "$RUNNER_TEMP/skills.xml"
        # env:
        #   ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

      - if: always()
        run: tianwen daemon stop
      - if: always()
        uses: actions/cache/save@v4
        with:
          path: ~/.local/share/tianwen/ledger
          key: ${{ steps.ledger.outputs.cache-primary-key }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: skills-junit
          path: ${{ runner.temp }}/skills.xml
