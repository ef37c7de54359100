from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0004_case_values"),
    ]

    operations = [
        migrations.AddField(
            model_name="item",
            name="direction",
            field=models.CharField(
                choices=[("higher", "Higher"), ("lower", "Lower")],
                default="higher",
                help_text="The end of the scale that is better or, for a lesion, means present",
                max_length=10,
                verbose_name="better or present",
            ),
        ),
    ]
