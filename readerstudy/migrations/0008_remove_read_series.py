from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0007_fill_viewports"),
    ]

    operations = [
        migrations.RemoveField(model_name="read", name="series"),
        migrations.RemoveField(model_name="read", name="right_series"),
        migrations.AlterField(
            model_name="read",
            name="case",
            field=models.ForeignKey(on_delete=models.PROTECT, related_name="reads", to="readerstudy.case"),
        ),
    ]
