//! Preemptible calls: launch, pause, resume and cancel.
