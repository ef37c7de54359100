import uuid

from django.db import models

from readerstudy.models.design import Item


class ItemExample(models.Model):
    """An image that illustrates one point of an item's scale. It belongs to the design, and to no case or arm."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    item = models.ForeignKey(Item, models.CASCADE, related_name="examples")
    value = models.PositiveSmallIntegerField()
    image = models.BinaryField(help_text="PNG, without metadata")

    class Meta:
        ordering = ["value"]
        constraints = [models.UniqueConstraint(fields=["item", "value"], name="one_example_per_value")]
