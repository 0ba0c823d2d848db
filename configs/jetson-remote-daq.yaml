# A Jetson has no NI driver, so the DAQ sits on an x86 host that runs NI's gRPC Device Server.
machines:
  - name: extruder
    source:
      type: nidaq
      sample_rate_hz: 66667       # needs a USB-4431 or an NI 9232; an NI 9234 stops at 51,200 Hz
      channels: {x: Dev1/ai0, y: Dev1/ai1, z: Dev1/ai2}
      sensitivity_mv_per_g: 10
      grpc:
        address: daq-host.example:31763
        tls: {ca: tls/ca.pem, certificate: tls/client.pem, key: tls/client.key}
    speed: {rpm: 2400}
    gearbox:
      stages:
        - driver: input
          driven: output
          planetary: {sun: 20, planet: 40, ring: 100, planets: 3}   # the sun drives; the ring is fixed
    model: extruder.bundle
    backend: tensorrt             # never falls back to the CPU; `auto` would, and say why
    alerts: {on_delay_s: 30, off_delay_s: 120}
