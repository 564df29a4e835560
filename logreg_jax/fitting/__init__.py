"""From a `Dataset` to a `Model`: the optimum with its proof and errors, or why there is none."""
