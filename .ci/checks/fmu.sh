# FMUs as plants and policies as FMUs, against FMPy. Its other dependencies serve only its GUI and its builds.
packages=$CI_TOOLS/fmpy-0.3.32
[[ -d $packages ]] || pip install --quiet --no-compile --no-deps --target "$packages" fmpy==0.3.32 attrs lark lxml
PYTHONPATH=$packages python3 tests/bench/fmu.py --check
