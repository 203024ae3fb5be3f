# The crates that `cargo package` makes, built outside the checkout with the oldest Rust that they
# declare: the command, and a new plant crate that is made as the manual says.
source .ci/page.sh
repository=$PWD
oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
toolchain=$CI_TOOLS/rust-$oldest
[[ -x $toolchain/bin/cargo ]] || micromamba create --quiet --yes --prefix "$toolchain" --channel conda-forge "rust=$oldest"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cargo package --quiet --workspace --exclude treeforge-tests --exclude treeforge-fuzz --no-verify --allow-dirty --target-dir "$scratch"
cd "$scratch"
mkdir .cargo
cat >.cargo/config.toml <<EOF
build.target-dir = "target"
profile.dev.debug = false
EOF
crates=(compiler:treeforge envs:treeforge-envs runtime:treeforge-runtime)
for directory in "$repository"/compiler/crates/*; do
    crates+=("${directory##*/}:treeforge-${directory##*/}")
done
for crate in "${crates[@]}"; do
    mkdir -p "treeforge/${crate%:*}"
    tar --extract --file package/"${crate#*:}"-[0-9]*.crate --strip-components 1 --directory "treeforge/${crate%:*}"
    cmp "treeforge/${crate%:*}/LICENSE-MIT" "$repository/LICENSE-MIT"
    [[ $crate == compiler:* ]] ||
        echo "patch.crates-io.${crate#*:}.path = \"treeforge/${crate%:*}\"" >>.cargo/config.toml
done
PATH=$toolchain/bin:$PATH
rustc --version | grep "^rustc $oldest"

mkdir -p motor/src
page_script "$repository/docs/your-own-plant.md" | (cd motor && bash -e)
cp treeforge/compiler/examples/motor/plant.rs motor/src/
cp "$repository/Cargo.lock" motor/
(cd motor && cargo run --quiet -- evolve Motor --budget 1e5 --max-steps 20 --out run) | tail -n 4
cargo run --quiet --manifest-path treeforge/compiler/Cargo.toml -- \
    evolve MountainCar-v0 --budget 1e5 --max-steps 20 --out run | tail -n 4
