# gymnax plants, against JAX itself. target-gym pins another Gymnasium, so they have their own environment.
venv=$CI_TOOLS/gymnax-venv
if ! cmp -s tests/gymnax_plants/requirements.txt "$venv/requirements.txt"; then
    python3 -m venv --without-pip "$venv"
    pip --python "$venv/bin/python" install --quiet --no-compile --requirement tests/gymnax_plants/requirements.txt
    cp tests/gymnax_plants/requirements.txt "$venv/"
fi
# The tests start JAX in a dozen processes, which would each compile its sources to bytecode again.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$venv/bytecode
"$venv/bin/python" -m unittest discover --start-directory tests/gymnax_plants
