"""A strictly hierarchical query and retrieve SCP on loopback, with fault injection, and a storage SCU."""

from contextlib import contextmanager
from copy import deepcopy
from types import SimpleNamespace

from pydicom import Dataset, uid
from pynetdicom import AE, build_context, evt

from imaging.pacs.client import STUDY_FIELDS
from imaging.pacs.dimse import FIND_MODEL
from imaging.pacs.dimse_retrieval import GET_MODEL, MOVE_MODEL
from imaging.pacs.dimse_transport import TRANSFER_SYNTAXES, VERIFICATION, ConnectionMonitor
from tests.mock_pacs import matches_filter

PENDING = 0xFF00
UID_KEYWORDS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}


def list_instances(pacs, query):
    filters = {element.keyword: str(element.value) for element in query if element.value and element.VR != "CS"}
    return [
        instance
        for instance in pacs.instances
        if all(matches_filter(instance, key, value) for key, value in filters.items() if key not in pacs.ignored_keys)
    ]


def handle_find(event, pacs):
    query = event.identifier
    pacs.queries.append(query)
    level = query.QueryRetrieveLevel
    assert level == "STUDY" or {key for key in STUDY_FIELDS if key in query} == {"StudyInstanceUID"}
    if level in pacs.unsupported_levels:
        yield 0xA900, None
        return
    matches = list({instance.get(UID_KEYWORDS[level]): instance for instance in list_instances(pacs, query)}.values())
    max_count = pacs.max_study_count if level == "STUDY" else None
    for instance in matches[:max_count]:
        response = Dataset()
        response.update({key: instance.get(key) for key in (*query.dir(), "SpecificCharacterSet") if key in instance})
        yield PENDING, response
    if len(matches) > len(matches[:max_count]):
        yield pacs.truncation_status, None


def handle_get(event, pacs):
    instances = list_instances(pacs, event.identifier)
    yield len(instances)
    for instance in pacs.transform_instances(event, deepcopy(instances)):
        yield PENDING, instance


def handle_move(event, pacs):
    if not (port := pacs.move_ports.get(event.move_destination)):
        yield None, None
        return
    options = {"contexts": build_storage_contexts(pacs.instances), "ae_title": event.move_destination}
    yield "127.0.0.1", port, options | {"tls_args": pacs.move_tls_args}
    yield from handle_get(event, pacs)


def build_storage_contexts(instances):
    pairs = {(instance.SOPClassUID, instance.file_meta.TransferSyntaxUID) for instance in instances}
    return [build_context(*pair) for pair in pairs]


@contextmanager
def run_mock_dimse(services=(FIND_MODEL, GET_MODEL, MOVE_MODEL), ssl_context=None):
    """Yield a running server with the AE title PACS. Tests inject failures by replacing its attributes."""
    pacs = SimpleNamespace(instances=[], queries=[], ignored_keys=(), unsupported_levels=(), move_ports={})
    pacs.max_study_count, pacs.truncation_status = None, 0xA700
    pacs.move_tls_args = None
    pacs.transform_instances = lambda event, instances: instances
    entity = AE("PACS")
    entity.require_called_aet, entity.require_calling_aet = True, ["READERSTUDY"]
    for service in (VERIFICATION, *services):
        entity.add_supported_context(service)
    entity.add_supported_context(uid.CTImageStorage, TRANSFER_SYNTAXES, scu_role=False, scp_role=True)
    handlers = {evt.EVT_C_FIND: handle_find, evt.EVT_C_GET: handle_get, evt.EVT_C_MOVE: handle_move}
    server = entity.start_server(
        ("127.0.0.1", 0),
        block=False,
        ssl_context=ssl_context,
        evt_handlers=[
            *ConnectionMonitor().handlers,
            *((event, handler, [pacs]) for event, handler in handlers.items()),
        ],
    )
    pacs.port = server.server_address[1]
    try:
        yield pacs
    finally:
        server.shutdown()


def open_sender(port, instances, ae_title="CT1", called_ae_title="READERSTUDY", **options):
    """Return an association that can send `instances` to `port` on loopback."""
    contexts, handlers = build_storage_contexts(instances), ConnectionMonitor().handlers
    return AE(ae_title).associate("127.0.0.1", port, contexts, called_ae_title, evt_handlers=handlers, **options)
