# The `sh` blocks of every page of the manual, in order, with the files that its `file=` blocks show.
# Searches are cut short. Indented commands build or benchmark the checkout, and are not run here.
source .ci/bare-metal.sh
source .ci/page.sh
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

shortened() {
    local more=()
    case "$* " in
    *" --budget "* | *" --resume "*) ;;
    *" evolve "*) more=(--budget 50000) ;;
    *" reproduce "*"--only "*) more=(--runs 1) ;;
    *" reproduce "*) more=(--runs 1 --only cart-pole) ;;
    esac
    "$@" "${more[@]}"
}
treeforge() { shortened "$TREEFORGE" "$@"; }
motor() { shortened "$(dirname "$TREEFORGE")/examples/motor" "$@"; }
export -f shortened treeforge motor

treeforge evolve MountainCar-v0 --budget 3e7 --out "$scratch/first-run" >/dev/null
for page in docs/*.md; do
    directory=$scratch/$(basename "$page" .md)
    mkdir -p "$directory/tests"
    cp -r tests/plants "$directory/tests"
    cp -r --parents compiler/examples/hotend "$directory"
    grep --quiet --extended-regexp -- '--out run( |$)' "$page" || cp -r "$scratch/first-run" "$directory/run"
    page_script "$page" sh >"$directory/page.sh"
    (cd "$directory" && bash -euxo pipefail page.sh >output 2>log) || { cat "$directory/log" && false; }
    echo "$page: $(grep --count --extended-regexp '^\+ shortened' "$directory/log") commands"
done
