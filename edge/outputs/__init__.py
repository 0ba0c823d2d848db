"""The daemon's outputs. `base` defines their interface, and `registry` lists them."""
