from django.db import migrations

SET_CASES = """
UPDATE readerstudy_read
SET case_id = (SELECT case_id FROM readerstudy_series WHERE readerstudy_series.id = readerstudy_read.series_id)
"""
INSERT_VIEWPORTS = """
INSERT INTO readerstudy_viewport (read_id, series_id, "position")
SELECT id, series_id, 0 FROM readerstudy_read
UNION ALL
SELECT id, right_series_id, 1 FROM readerstudy_read WHERE right_series_id IS NOT NULL
"""


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0006_viewports"),
    ]

    operations = [migrations.RunSQL([SET_CASES, INSERT_VIEWPORTS])]
