# Recordings in place of a DAQ. `gearwatch replay` analyzes them at full speed, and
# `gearwatch run` plays them in real time. `gearwatch inspect FILE` prints a `source:` block.
machines:
  - name: test-stand
    source:
      type: replay
      files: recordings/*.wav     # a file, a directory, a glob, or a list of them
      channels: {x: 1, y: 2, z: 3}    # a column number, or a name in the file
      g_per_unit: 50              # where the file gives no unit: a value of 1.0 is 50 g
    speed: {rpm: 1500}
    gearbox:
      stages:
        - {driver: input, driven: output, teeth: [36, 90]}
      bearings:
        - {name: input_bearing, shaft: input, elements: 9, element_diameter: 7.94, pitch_diameter: 38.5}
