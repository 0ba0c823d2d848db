"""Decision rules for bearings, gears, shafts, levels, sensors and the run state."""
