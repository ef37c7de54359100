from readerstudy.models.annotations import Annotation, AnnotationSet
from readerstudy.models.audit import AuditEvent, AuditHead, ErasableDetail
from readerstudy.models.case_answers import CaseAnswer
from readerstudy.models.case_tables import CaseColumn, CaseValue
from readerstudy.models.cases import Case, Series
from readerstudy.models.design import Arm, ArmSource, Item, SeriesType, Study
from readerstudy.models.erasure import ErasedIdentifier, ErasedRead
from readerstudy.models.importing import CaseOrigin, Collected, ImportBatch, LabelCode
from readerstudy.models.item_examples import ItemExample
from readerstudy.models.jobs import Job, JobStep
from readerstudy.models.overlays import Overlay
from readerstudy.models.patients import Patient
from readerstudy.models.people import ApiToken, CacheEntry, Invitation, Member, Role, User
from readerstudy.models.reading import Answer, Note, Read, ReadingSession, Viewport
from readerstudy.models.screenings import Screening

__all__ = [
    "Annotation",
    "AnnotationSet",
    "Answer",
    "ApiToken",
    "Arm",
    "ArmSource",
    "AuditEvent",
    "AuditHead",
    "CacheEntry",
    "Case",
    "CaseAnswer",
    "CaseColumn",
    "CaseOrigin",
    "CaseValue",
    "Collected",
    "ErasableDetail",
    "ErasedIdentifier",
    "ErasedRead",
    "ImportBatch",
    "Invitation",
    "Item",
    "ItemExample",
    "Job",
    "JobStep",
    "LabelCode",
    "Member",
    "Note",
    "Overlay",
    "Patient",
    "Read",
    "ReadingSession",
    "Role",
    "Screening",
    "Series",
    "SeriesType",
    "Study",
    "User",
    "Viewport",
]
