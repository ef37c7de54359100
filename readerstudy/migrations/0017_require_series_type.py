from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0016_fill_series_types"),
    ]

    operations = [
        migrations.AlterField(
            model_name="series",
            name="series_type",
            field=models.ForeignKey(on_delete=models.PROTECT, related_name="series", to="readerstudy.seriestype"),
        ),
        migrations.RemoveConstraint(model_name="series", name="one_series_per_case_and_arm"),
        migrations.AddConstraint(
            model_name="series",
            constraint=models.UniqueConstraint(
                fields=("case", "arm", "series_type"), name="one_series_per_case_arm_and_type"
            ),
        ),
    ]
