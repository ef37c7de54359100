from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("analysis", "0002_move_case_tables")]
    operations = [migrations.DeleteModel(name="CaseTable")]
