from typing import Any

from django.db import migrations


def move_secrets(apps: Any, schema_editor: Any) -> None:
    users = apps.get_model("readerstudy", "User").objects.exclude(two_factor_secret="")
    authenticators = apps.get_model("mfa", "Authenticator").objects
    for user in users:
        authenticators.create(user=user, type="totp", data={"secret": user.two_factor_secret})


class Migration(migrations.Migration):
    dependencies = [("mfa", "0003_authenticator_type_uniq"), ("readerstudy", "0033_expert_truth")]

    operations = [migrations.RunPython(move_secrets)]
