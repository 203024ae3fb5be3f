# Reports in a real browser, and trees in Graphviz and Mermaid.
source .ci/bare-metal.sh
browser=$PWD/tests/browser
pages=$(mktemp -d)
trap 'rm -rf "$pages"' EXIT
cd "$pages"

python3 "$browser/make_policies.py"
cp "$SHARED"/data/published/{CartPole-v1-orthogonal,LunarLander-v3-oblique-1}.policy .
for policy in *.policy; do
    "$TREEFORGE" report "$policy" --no-verify -o "${policy%.policy}.html"
    "$TREEFORGE" show "$policy" --as svg | python3 -c 'import sys, xml.dom.minidom as x; x.parse(sys.stdin)'
    nodes=$("$TREEFORGE" show "$policy" --as dot | gc -n | awk '{ print $1 }')
    "$TREEFORGE" show "$policy" | grep -E "^# (splits $((nodes / 2))|let lines [0-9]+, splits $((nodes / 2 - 1)))," >/dev/null
done
python3 "$browser/check_mermaid.py" "$CI_TOOLS/node_modules/mermaid/dist/mermaid.min.js" {long-names,shield,continuous,stateful,Lunar*,\<*}.policy
export PYTHONPATH=$browser/../plants
"$TREEFORGE" evolve gym:reactor:Reactor-v0 --budget 1e5 --out python >/dev/null
"$TREEFORGE" report python --env gym:reactor:Reactor-v0 -o python.html
# The commands on a Python plant's page run as printed.
python3 "$browser/run_commands.py" python/report.html
# A baseline in Python, a tracked loop, and the cost on a core.
cp "$SHARED"/data/plants/{oven.py,oven-pid.policy} .
"$TREEFORGE" report oven-pid.policy --env "$browser/../../compiler/examples/plants/oven.plant" --baseline py:oven:Baseline \
    --episodes 20 --constraint "block <= 80" --target avr-none --no-verify -o oven.html >/dev/null || test $? = 1
for part in "How temp follows setpoint" "py:oven:Baseline" "c on avr-none"; do
    grep --quiet "$part" oven.html
done
"$TREEFORGE" evolve MountainCar-v0 --budget 2e8 --out run >/dev/null
traces=$SHARED/data/traces
"$TREEFORGE" rules fit "$traces/velocity_3.rules" "$traces/velocity_3600.csv" --report velocity.html >/dev/null
"$TREEFORGE" rules fit "$traces/tiger.rules" "$traces/tiger_3622.csv" --report tiger.html >/dev/null
"$TREEFORGE" identify "$SHARED"/data/tclab/two_heaters.{plant,csv} --report fit.html >/dev/null
python3 "$browser/check_pages.py" ./*.html {run,python}/report.html
