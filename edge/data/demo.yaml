# The demo: four simulated machines. Its model and its baseline apply only to this simulator.
name: demo-box
machines:
  # Every detector. The model and physics name the same defects, so each is one alert.
  - name: gearbox
    source:
      type: simulator
      seed: 7
      seconds: 120
      loop: true
      timeline:
        - {at_s: 2, faults: {outer_race: 1}}
        - {at_s: 25, faults: {chipped_tooth: 1}}
        - {at_s: 60, faults: {outer_race: 0, chipped_tooth: 0}}
        - {at_s: 80, faults: {worn_tooth: 1}}
        - {at_s: 105, faults: {worn_tooth: 0}}
    speed: {tach: tach}
    gearbox:
      stages:
        - {driver: input, driven: idler, teeth: [36, 90]}
        - {driver: idler, driven: output, teeth: [28, 100]}
      bearings:
        - {name: idler_bearing, shaft: idler, elements: 9, element_diameter: 7.94, pitch_diameter: 38.5}
    model: demo.bundle
    backend: onnxruntime
    baseline: demo.baseline

  # A variable drive with no tachometer, a belt, and a bearing of which only the name is known.
  - name: conveyor
    source:
      type: simulator
      rpm: 1300
      seconds: 120
      loop: true
      timeline:
        - {at_s: 0, ramp_s: 60, rpm: 1700}
        - {at_s: 12, ramp_s: 20, faults: {motor_de.inner_race: 1}}
        - {at_s: 90, ramp_s: 6, rpm: 0}
    speed: {rpm: [600, 1780]}
    gearbox:
      stages:
        - {driver: input, driven: pulley, belt: [160, 250]}
        - {driver: pulley, driven: drum, teeth: [23, 67]}
      bearings:
        - {name: motor_de, shaft: input}

  - name: mixer
    source:
      type: simulator
      timeline:
        - {at_s: 35, faults: {input_sun.tooth_damage: 1}}
    speed: {rpm: 1500}
    gearbox:
      stages:
        - {driver: input, driven: paddle, planetary: {sun: 19, planet: 31, ring: 83, planets: 3}}

  # Looseness develops, and crosses the limits of ISO 10816-3.
  - name: fan
    source:
      type: simulator
      timeline:
        - {at_s: 45, ramp_s: 60, faults: {input.looseness: 2}}
    speed: {tach: tach}
    gearbox:
      bearings:
        - {name: fan_de, shaft: input, orders: {bpfo: 3.58, bpfi: 5.42, bsf: 2.36, ftf: 0.398}}
    levels: {iso_class: group2-rigid}
