# A triaxial sensor and a tachometer on an NI 9234, in an x86 computer that has NI-DAQmx.
machines:
  - name: conveyor-3
    source:
      type: nidaq
      sample_rate_hz: 20480       # the 9234 runs at 25,600 Hz; the model gets it resampled
      channels: {x: cDAQ1Mod1/ai0, y: cDAQ1Mod1/ai1, z: cDAQ1Mod1/ai2, tach: cDAQ1Mod1/ai3}
      sensitivity_mv_per_g: {x: 95.8, y: 101.2, z: 98.4}
      excitation_ma: 2
    speed: {tach: tach, pulses_per_rev: 1}
    gearbox:
      stages:
        - {driver: input, driven: idler, teeth: [36, 90]}
        - {driver: idler, driven: output, teeth: [28, 100]}
      bearings:
        - {name: input_bearing, shaft: input, elements: 9, element_diameter: 7.94, pitch_diameter: 38.5}
        # Or straight from the maker's catalogue, per turn of the bearing's own shaft.
        - {name: output_bearing, shaft: output, orders: {bpfo: 3.58, bpfi: 5.42, bsf: 2.36, ftf: 0.398}}
    # baseline: /var/lib/gearwatch/conveyor-3.baseline    # once `gearwatch baseline` has written it
    levels: {iso_class: group2-rigid}
    alerts: {on_delay_s: 30, off_delay_s: 120}
