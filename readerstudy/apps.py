from django.apps import AppConfig


class ReaderStudyConfig(AppConfig):
    name = "readerstudy"

    def ready(self) -> None:
        from readerstudy.accounts import receivers  # noqa: F401 (connects them)
        from readerstudy.core import signed_state
        from readerstudy.core.signals import maintenance_requested
        from readerstudy.design import protocol
        from readerstudy.jobs import job_queue
        from readerstudy.models import Job
        from readerstudy.reading import reminders

        maintenance_requested.connect(reminders.send_due_reminders)
        protocol.register_section(
            "examples", "readerstudy.design.examples.export_examples", "readerstudy.design.examples.import_examples"
        )
        protocol.register_section(
            "truth_rule", "readerstudy.truth.panel.get_truth_rule", "readerstudy.truth.panel.set_truth_rule"
        )
        signed_state.register_state("case table", "readerstudy.cases.case_tables.store.serialize_state")

        job_queue.register_handler(Job.Kind.LAUNCH, "readerstudy.launch.launch_job.run_launch_job")
        job_queue.register_handler(Job.Kind.SCAN_IMPORT, "readerstudy.cases.importing.handlers.run_scan_job")
        job_queue.register_handler(
            Job.Kind.PAIR_IN_PACS, "readerstudy.cases.importing.handlers.run_pairing_job", uses_network=True
        )
        job_queue.register_handler(
            Job.Kind.RETRIEVE_FROM_PACS, "readerstudy.cases.importing.handlers.run_retrieval_job", uses_network=True
        )
        job_queue.register_handler(Job.Kind.STORE_IMPORT, "readerstudy.cases.importing.handlers.run_store_job")
        job_queue.register_handler(Job.Kind.MEASURE, "readerstudy.launch.measures.run_measure_job")
        maintenance_requested.connect(_clean_up_imports)
        maintenance_requested.connect(_clean_up_inboxes)
        job_queue.register_handler(Job.Kind.DELETE_STUDY, "readerstudy.erasure.studies.run_deletion_job")
        maintenance_requested.connect(_complete_deletions)
        maintenance_requested.connect(_enqueue_missing_measures)
        maintenance_requested.connect(_discard_abandoned_launches)


def _discard_abandoned_launches(**_: object) -> None:
    from readerstudy.design.staged_launch import discard_abandoned_rows

    discard_abandoned_rows()


def _enqueue_missing_measures(**_: object) -> None:
    from readerstudy.launch.measures import enqueue_missing_measures

    enqueue_missing_measures()


def _clean_up_imports(**_: object) -> None:
    from readerstudy.cases.importing.batches import clean_up_batches

    clean_up_batches()


def _clean_up_inboxes(**_: object) -> None:
    from readerstudy.core.inbox.spool import delete_expired_series
    from readerstudy.erasure.inbox_series import delete_inbox_series_of_erased_patients

    delete_expired_series()
    delete_inbox_series_of_erased_patients()


def _complete_deletions(**_: object) -> None:
    from readerstudy.core.compaction import compact_database
    from readerstudy.erasure.studies import retry_stopped_deletions

    retry_stopped_deletions()
    compact_database()
