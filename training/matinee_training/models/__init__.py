"""One module or package per model; `registry` maps `--model` names to them."""
