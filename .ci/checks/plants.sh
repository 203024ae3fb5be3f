# The ports against Gymnasium itself.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# 1,200 lander episodes bit for bit, and 5,000 single steps of the classic tasks.
python envs/tests/record.py "$scratch" --times 20
TREEFORGE_RECORDINGS=$scratch cargo test --workspace --test gymnasium

# Published trees score in `eval` as they do in Gymnasium, on the same seeds.
for policy in "$SHARED"/data/published/*.policy; do
    actual=$("$TREEFORGE" eval "$policy" --episodes 200 --json)
    expected=$(python "$SHARED/tools/gym_score.py" "$policy" --episodes 200)
    python - "$(basename "$policy")" "$actual" "$expected" <<'PYTHON'
import json
import sys

name, actual, expected = sys.argv[1], *(json.loads(score)["mean"] for score in sys.argv[2:])
print(f"{name}: {actual:.4f} here, {expected:.4f} in Gymnasium")
# The classic tasks keep their state in f32, which now and then changes an episode's length.
sys.exit(abs(actual - expected) > (1e-9 if name.startswith("LunarLander") else 0.2))
PYTHON
done
