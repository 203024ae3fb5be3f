# The example firmware and every plant that fits a device, in QEMU on four cores, against the host.
source .ci/bare-metal.sh
source .ci/page.sh
repository=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=$repository/firmware-example/target
cd firmware-example
car=src/bin/stateful/car

for source in src/best.policy:src/policy.{rs,blob} updates/better.policy:updates/better.blob \
    $car.policy:${car}{,_fixed}.{rs,blob}; do
    fixed=$([[ $source != *_fixed.* ]] || echo --fixed)
    "$TREEFORGE" emit "${source%:*}" $fixed -o "$scratch/fresh.${source##*.}" >/dev/null
    cmp "$scratch/fresh.${source##*.}" "${source#*:}"
done
cargo fmt --check
cargo clippy --quiet --release --features all-plants -- -D warnings

# The line that a device must print for POLICY and EPISODES.
host_report() {
    local host=$TREEFORGE
    [[ $1 != */motor.policy ]] || host=$(dirname "$TREEFORGE")/examples/motor
    "$host" emit "$1" -o "$scratch/host.blob" >/dev/null
    "$host" verify "$1" "$scratch/host.blob" --episodes "$2" | sed -n 's/^validation on the host: //p'
}
run() {
    timeout 600 cargo run --quiet --release --features all-plants "$@" </dev/null
}

report=$(host_report src/best.policy 10)
cat >"$scratch/example" <<EOF
compiled:    $report
interpreted: $report
run 0: return -169
update rejected, the old policy stays: the blob is corrupt or truncated: its checksum is wrong
run 1: return -169
update rejected, the old policy stays: the blob was made for other inputs, actions, outputs or scales
run 2: return -169
update accepted
run 3: return -115
EOF
report=$(host_report $car.policy 10)
fixed_report=$(host_report ${car}_fixed.blob 10)
cat >"$scratch/stateful" <<EOF
compiled:          $report
interpreted:       $report
fixed compiled:    $fixed_report
fixed interpreted: $fixed_report
EOF
for policy in plants/*.policy ../compiler/examples/motor/motor.policy; do
    name=$(basename "$policy" .policy)
    report=$(host_report "$policy" "$([[ $name == lander* ]] && echo 2 || echo 10)")
    printf '%s\n' "$name compiled $report" "$name interpreted $report"
done | sort >"$scratch/plants"

for target in "${targets[@]}"; do
    run --target "$target" | diff "$scratch/example" -
    run --target "$target" --bin stateful | diff "$scratch/stateful" -
    run --target "$target" --bin all-plants | sort | diff "$scratch/plants" -
    echo "$target: $(wc -l <"$scratch/plants") reports equal the host's"
done

# A new crate, made only of the files that the manual shows.
mkdir "$scratch/pump"
cd "$scratch/pump"
page_script "$repository/docs/device.md" | bash -e
ln -s "$repository" ../treeforge
cp "$repository/firmware-example/Cargo.lock" .
timeout 600 cargo run --quiet --release </dev/null | diff - <(echo "Fill 1")
