from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0001_initial"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="auditevent",
            index=models.Index(fields=["study", "action"], name="events_by_action"),
        ),
    ]
