# A search on the example motor comes near its kept tree.
motor=target/debug/examples/motor
out=$(mktemp -d)
trap 'rm -r "$out"' EXIT

$motor evolve Motor --budget 20000000 --out "$out/run"
mean() { $motor eval "$1" --json | python3 -c 'import json, sys; print(json.load(sys.stdin)["mean"])'; }
python3 -c "assert $(mean "$out/run/best.policy") > 1.1 * $(mean compiler/examples/motor/motor.policy)"
