from django.urls import include, path

from readerstudy.members import api, views

study_pages = [
    path("people/", views.manage_members, name="people"),
    path("people/<uuid:member_id>/invite/", views.resend_invitation, name="invite-again"),
    path("people/<uuid:member_id>/remove/", views.remove_member, name="remove-member"),
    path("people/<uuid:member_id>/withdraw/", views.withdraw_reader, name="withdraw"),
    path("people/<uuid:member_id>/profile/", views.edit_profile, name="reader-profile"),
    path("people/<uuid:member_id>/approve/", views.approve_reader, name="approve-reader"),
    path("people/<uuid:member_id>/scores/", views.set_analysis_inclusion, name="count-scores"),
]

study_endpoints = [
    path("members/", api.Members.as_view(), name="api-members"),
    path("members/<uuid:member_id>/invite/", api.resend_invitation, name="api-invite-again"),
    path("members/<uuid:member_id>/remove/", api.remove_member, name="api-remove-member"),
    path("members/<uuid:member_id>/replace/", api.replace_reader, name="api-replace"),
    path("members/<uuid:member_id>/profile/", api.update_profile, name="api-reader-profile"),
    path("members/<uuid:member_id>/approve/", api.approve_reader, name="api-approve-reader"),
    path("members/<uuid:member_id>/scores/", api.set_analysis_inclusion, name="api-count-scores"),
]

urlpatterns = [
    path("studies/<uuid:study_id>/", include(study_pages)),
    path("join/<slug:token>/", views.accept_invitation, name="join"),
    path("api/studies/<uuid:study_id>/", include(study_endpoints)),
    path("api/invitations/accept/", api.accept_invitation, name="api-accept"),
]
