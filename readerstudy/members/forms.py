from django import forms

from readerstudy.core.confirmation import VersionForm
from readerstudy.models import Member
from readerstudy.models.people import PROFILE_FIELDS


class InviteForm(forms.ModelForm):
    class Meta:
        model = Member
        fields = ["name", "email", "role"]
        labels = {"email": "Email (optional)"}


class ProfileForm(forms.ModelForm):
    class Meta:
        model = Member
        fields = PROFILE_FIELDS
        help_texts = {"speciality": "Such as neuroradiology", "experience_years": "Whole years of reading such images"}


class InclusionForm(VersionForm):
    counted = forms.BooleanField(required=False, widget=forms.HiddenInput)


class WithdrawForm(forms.Form):
    keep_scores = forms.BooleanField(label="Their scores so far count in the analysis", required=False, initial=True)
    name = forms.CharField(
        label="Name of the reader who takes their place",
        max_length=100,
        required=False,
        help_text="Leave it empty for no replacement. A new reader starts from the first session.",
    )
    email = forms.EmailField(label="New reader's email", required=False)

    def clean(self) -> None:
        if self.cleaned_data.get("email") and not self.cleaned_data.get("name"):
            self.add_error("name", "Give the new reader's name too.")
