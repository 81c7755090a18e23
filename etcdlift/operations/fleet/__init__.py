"""Many clusters at once: naming them, `survey` and `rollout`."""
