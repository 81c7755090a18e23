"""With FAULT_SCENARIOS=N, only N of the scenarios run. FAULT_SEED chooses them."""

import os
import random


def pytest_collection_modifyitems(config, items):
    scenarios = [item for item in items if item.get_closest_marker("faults")]
    if scenarios and (count := int(os.environ.get("FAULT_SCENARIOS") or 0)):
        chosen = random.Random(os.environ.get("FAULT_SEED")).sample(scenarios, min(count, len(scenarios)))
        left = [item for item in scenarios if item not in chosen]
        config.hook.pytest_deselected(items=left)
        items[:] = [item for item in items if item not in left]
