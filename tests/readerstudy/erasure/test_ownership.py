"""Every model is covered by the erasure of a patient and by the deletion of a study, or is listed as exempt."""

from django.apps import apps
from django.db import models

from readerstudy.erasure.ownership import is_owner_field, list_incoming_fields
from readerstudy.models import Case, Study

# Models that belong to no study. `Patient` rows are deleted with their last case.
SERVER_MODELS = {
    *("User", "ApiToken", "CacheEntry", "AuditHead", "Patient", "ErasedIdentifier", "LabelCode"),
    *("PhantomCheck", "VisualCall", "Screening"),
    *("Authenticator", "EmailAddress", "EmailConfirmation", "SocialAccount", "SocialApp", "SocialToken"),  # allauth
}
# Models of a study that have no foreign key to a case. If one has a case's data, `erase_patient` must remove it: see
# the signal `case_erasure_requested`.
STUDY_MODELS = {
    *("Study", "Arm", "ArmSource", "SeriesType", "Item", "Member", "Invitation", "ReadingSession", "ErasedRead"),
    *("CaseColumn", "ImportBatch", "ItemExample", "PlanVersion"),
    *("AuditEvent", "Job", "Run"),  # Their case data is erased explicitly.
}
# Nullable, protected foreign keys that deletion sets to NULL. If the row must go with its target, list the field in
# `NULLABLE_OWNER_FIELDS` instead.
REFERENCE_FIELDS = {
    "readerstudy.AnnotationSet.item",
    "readerstudy.Case.practice_arm",
    "readerstudy.CaseColumn.item",
    "readerstudy.ImportBatch.job",
    "readerstudy.Series.made_from",
}


def find_owned_models(root_model):
    owned_models = [root_model]
    for model in owned_models:
        dependents = {field.model for field in list_incoming_fields(model) if is_owner_field(field)}
        owned_models += dependents - set(owned_models)
    return owned_models


def get_names(model_list):
    return {model.__name__ for model in model_list}


def test_every_model_belongs_to_a_case_or_is_listed():
    project_models = [model for model in apps.get_models() if not model.__module__.startswith("django.")]
    assert get_names(project_models) - get_names(find_owned_models(Case)) == STUDY_MODELS | SERVER_MODELS


def test_deleting_a_study_covers_all_its_models():
    assert get_names(find_owned_models(Study)) >= STUDY_MODELS | get_names(find_owned_models(Case))


def test_deletion_cannot_cascade_to_another_case_or_study():
    for model in find_owned_models(Study):
        for field in filter(is_owner_field, list_incoming_fields(model)):
            assert field.model is not Study, field
            assert field.model is not Case or field.name == "study", field


def test_every_nullable_protected_foreign_key_is_classified():
    reference_fields = {
        str(field)
        for model in find_owned_models(Study)
        for field in list_incoming_fields(model)
        if not is_owner_field(field) and field.remote_field.on_delete is not models.SET_NULL
    }
    assert reference_fields <= REFERENCE_FIELDS
