from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0005_item_direction"),
    ]

    operations = [
        migrations.CreateModel(
            name="Viewport",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.PositiveSmallIntegerField(help_text="In the layout, from 0 on the left")),
                (
                    "read",
                    models.ForeignKey(
                        db_index=False, on_delete=models.PROTECT, related_name="viewports", to="readerstudy.read"
                    ),
                ),
                (
                    "series",
                    models.ForeignKey(on_delete=models.PROTECT, related_name="viewports", to="readerstudy.series"),
                ),
            ],
            options={
                "ordering": ["position"],
                "constraints": [models.UniqueConstraint(fields=("read", "position"), name="one_viewport_per_position")],
            },
        ),
        migrations.AddField(
            model_name="read",
            name="case",
            field=models.ForeignKey(null=True, on_delete=models.PROTECT, related_name="reads", to="readerstudy.case"),
        ),
    ]
