from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("readerstudy", "0010_link_cases_to_patients")]

    operations = [
        migrations.RemoveField(model_name="case", name="patient_hash"),
        migrations.RemoveField(model_name="caseorigin", name="name_check"),
        migrations.RemoveField(model_name="caseorigin", name="birth_check"),
    ]
