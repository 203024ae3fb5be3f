# .plant files against SciPy and against their Python forms, and emitted as Rust in QEMU.
source .ci/bare-metal.sh
repository=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python3 tests/plant_files/compare_with_scipy.py

# The two forms draw other random numbers, so their means agree within the sampling error.
compare_forms() {
    local policy=$1 env
    for env in "compiler/examples/plants/$2.plant" "gym:$SHARED/data/plants/$2.py:$3"; do
        # Status 1 reports a violated constraint.
        "$TREEFORGE" eval "$policy" --env "$env" --episodes 1000 --json | tr -d '\n' || (($? == 1))
        echo
    done | python3 -c '
import json, math, sys
actual, expected = map(json.loads, sys.stdin)
print(sys.argv[1], actual["mean"], expected["mean"])
assert abs(actual["mean"] - expected["mean"]) < 4 * math.hypot(actual["sd"], expected["sd"]) / math.sqrt(1000)' "$2"
}
compare_forms "$SHARED/data/plants/oven-pid.policy" oven Oven-v0
echo "inputs volts, temp, amps  outputs command in [0, 9]  command = 0.8*amps - 2*volts + 8.6" \
    >"$scratch/charger.policy"
compare_forms "$scratch/charger.policy" charger Charger-v0

cat >"$scratch/device.policy" <<END
env $repository/compiler/crates/equations/tests/emitted/every_function.plant
inputs rounding, angles, powers, logic, past, constant
outputs u in [-3, 14], v in [-3, 14]
u = 2*angles + 0.1*past, v = 1 + logic - 0.01*rounding + 0.01*powers
END
"$TREEFORGE" emit "$scratch/device.policy" -o "$scratch/device.blob" >/dev/null
"$TREEFORGE" verify "$scratch/device.policy" "$scratch/device.blob" --episodes 10 |
    sed -n 's/^validation on the host: //p' >"$scratch/expected"

git ls-files firmware-example | xargs cp --parents --target-directory "$scratch"
ln -s "$repository"/{compiler,envs,runtime,Cargo.toml} "$scratch"
cd "$scratch/firmware-example"
sed -i '/treeforge-envs = /s/, optional = true//; s/, "dep:treeforge-envs"//' Cargo.toml
cp "$repository/tests/plant_files/device.rs" src/main.rs
"$TREEFORGE" emit "$scratch/device.policy" -o src/policy.rs >/dev/null
"$TREEFORGE" emit ../compiler/crates/equations/tests/emitted/every_function.plant -o src/plant.rs >/dev/null
for target in thumbv7em-none-eabihf riscv32imc-unknown-none-elf; do
    timeout 600 cargo run --quiet --release --target "$target" </dev/null | diff "$scratch/expected" -
    echo "$target: the report equals the host's"
done
