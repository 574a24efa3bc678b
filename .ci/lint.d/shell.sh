#!/usr/bin/env bash
# ShellCheck on every shell script.
set -euo pipefail
cd "$(dirname "$0")/../.."

git ls-files -z '*.sh' .ci/run .ci/clippy .ci/packages | xargs -0 shellcheck -x
