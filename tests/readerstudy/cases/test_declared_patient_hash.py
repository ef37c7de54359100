from readerstudy.cases.identity import compute_declared_patient_hash


def test_a_numeric_patient_id_matches_however_a_spreadsheet_formats_it():
    spellings = ["1007", "001007", "1007.0", "1,007", "1\N{NO-BREAK SPACE}007", "1,007.00"]
    assert len(set(map(compute_declared_patient_hash, spellings))) == 1
    distinct_ids = ["1007", "1.007", "10.07", "1007.1", "10070"]
    assert len(set(map(compute_declared_patient_hash, distinct_ids))) == len(distinct_ids)
