# A pump on a variable drive, with a fan beside it. The simulator raises the vane pass after 20 s,
# and gives the motor an electrical fault after 40 s.
machines:
  - name: pump-1
    source:
      type: simulator
      rpm: 1480
      timeline:
        - {at_s: 20, ramp_s: 5, faults: [vane_pass.increase]}
        - {at_s: 40, ramp_s: 5, faults: [motor.electrical]}
    speed: {tach: tach}
    gearbox:
      bearings:
        - {name: pump_de, shaft: input, orders: {bpfo: 3.58, bpfi: 5.42, bsf: 2.36, ftf: 0.398}}
    motor: {poles: 4, rotor_bars: 44}
    frequencies:
      - {name: vane_pass, shaft: input, order: 5, warning_g: 0.2, danger_g: 0.6}
      - {name: fan_next_door, hz: 39.6, ignore: true}
      - {name: high_band, band_hz: [2000, 5000], warning_g: 1.5, danger_g: 3}
