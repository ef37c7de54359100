from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("readerstudy", "0011_remove_case_patient_hash")]

    operations = [
        migrations.AddField(
            model_name="job",
            name="next_steps",
            field=models.JSONField(default=list, help_text="The JobSteps that follow the current step"),
        ),
    ]
