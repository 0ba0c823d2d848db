"""Run the stress tests: python -m benchmarks.stress [NAME...]."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the CLI does; must precede the NumPy import

from benchmarks.stress.false_alarms import (
    measure_conveyor_week,
    measure_false_alarms,
    measure_pump_hours,
)
from benchmarks.stress.outages import (
    measure_broker_outage,
    measure_crash_recovery,
    measure_daq_outages,
)
from benchmarks.stress.peers import measure_peer_outages
from benchmarks.stress.soak import run_soak_test
from benchmarks.suite import run_suite

run_suite(
    {
        "kills": measure_crash_recovery,
        "broker_outage": measure_broker_outage,
        "daq_outages": measure_daq_outages,
        "peer_outages": measure_peer_outages,
        "healthy_hours": measure_false_alarms,
        "pump_hours": measure_pump_hours,
        "conveyor_week": measure_conveyor_week,
        "soak": run_soak_test,
    }
)
