//! What is known of a machine: its driver, devices and GPUs.
