from django.urls import path

from correction.screening import api, views

urlpatterns = [
    path("screenings/", views.list_screenings, name="screenings"),
    path("screenings/<uuid:screening_id>/", views.show_screening, name="screening"),
    path("screenings/<uuid:screening_id>/results/", views.submit_results, name="screening-results"),
    path("screenings/<uuid:screening_id>/images/delete/", views.delete_images, name="screening-images"),
    path("screenings/<uuid:screening_id>/files/<str:name>", views.download_file, name="screening-file"),
    path("api/screenings/", api.screenings, name="api-screenings"),
    path("api/screenings/<uuid:screening_id>/", api.get_screening, name="api-screening"),
    path("api/screenings/<uuid:screening_id>/results/", api.submit_results, name="api-screening-results"),
    path("api/screenings/<uuid:screening_id>/images/", api.delete_images, name="api-screening-images"),
    path("api/screenings/<uuid:screening_id>/files/<str:name>", api.download_file, name="api-screening-file"),
]
