from django.dispatch import Signal

# Sent with `study` before the launching transaction, and inside it if the draft has changed since. A receiver raises
# InputError to stop the launch.
launch_validation_requested = Signal()
# Sent inside the launching transaction, with `study` and `user`.
study_launched = Signal()
# Sent by each worker at start-up and every `MAINTENANCE_INTERVAL_SECONDS`.
maintenance_requested = Signal()
# Sent when staff export readers' answers from the core app, with `study`, `user` and `resource`.
answers_accessed = Signal()
# Sent with `case` and `user`, for copies of the case's data that no foreign key relates to it. It is sent before the
# erasing transaction, for slow work, and again inside it, so receivers must be idempotent.
case_erasure_requested = Signal()
