# Rule fitting, against Z3.
python tests/judges/rules_z3.py "$TREEFORGE" "$SHARED"
