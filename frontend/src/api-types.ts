/** Generated from readerstudy/reading/schema.py by `make api-types`. Do not edit. */

export type ApiObject =
  | ActivityRequest
  | Annotation
  | AnnotationRequest
  | AskedItem
  | BlindedImage
  | BlindedRead
  | BlindedViewport
  | Condition
  | DisplayCheckResult
  | DisplayReportRequest
  | GreyWindow
  | Mark
  | MarkRequest
  | NewAnswerRequest
  | NextRead
  | OverlayBox
  | OverlayMask
  | Placement
  | PracticeFeedback
  | ReadAddresses
  | Receipt
  | SavedAnswer
  | ScalePoint
  | ScreenRequest
  | ShownOverlay
  | StaleAnswer
  | Voxel
  | VoxelPosition
  | VoxelRequest
  | VoxelSteps;

export interface ActivityRequest {
  seconds: number;
  /**
   * @maxItems 10000
   */
  slices?: number[];
  /**
   * The image's size in device pixels
   */
  screen?: ScreenRequest;
}
export interface ScreenRequest {
  width: number;
  height: number;
}
/**
 * A mark or a shape in the answer to an item that is drawn. An empty list of them means no findings.
 */
export interface Annotation {
  /**
   * The viewport's position, from 0
   */
  viewport: number;
  /**
   * For a box or an ellipse, two opposite corners of the bounding box
   */
  points: Voxel[];
  /**
   * The confidence in a mark
   */
  rating?: number;
  /**
   * The plane of a shape
   *
   * * `sagittal` - sagittal
   * * `coronal` - coronal
   * * `axial` - axial
   */
  plane?: "sagittal" | "coronal" | "axial";
  /**
   * Computed by the server: length_mm, angle_degrees, or area_mm2, mean, sd and voxel_count
   */
  measures?: {
    [k: string]: number;
  };
}
/**
 * A position in voxels of the image as shown, from 0.
 */
export interface Voxel {
  slice: number;
  row: number;
  column: number;
}
/**
 * A mark or a shape in the answer to an item that is drawn. An empty list of them means no findings.
 */
export interface AnnotationRequest {
  /**
   * The viewport's position, from 0
   */
  viewport: number;
  /**
   * For a box or an ellipse, two opposite corners of the bounding box
   */
  points: VoxelRequest[];
  /**
   * The confidence in a mark
   */
  rating?: number;
  /**
   * The plane of a shape
   *
   * * `sagittal` - sagittal
   * * `coronal` - coronal
   * * `axial` - axial
   */
  plane?: "sagittal" | "coronal" | "axial";
  /**
   * Computed by the server: length_mm, angle_degrees, or area_mm2, mean, sd and voxel_count
   */
  measures?: {
    [k: string]: number;
  };
}
/**
 * A position in voxels of the image as shown, from 0.
 */
export interface VoxelRequest {
  slice: number;
  row: number;
  column: number;
}
export interface AskedItem {
  key: string;
  label: string;
  help_text: string;
  group: string;
  /**
   * * `likert` - Likert
   * * `yes_no` - Yes or no
   * * `choice` - Choice
   * * `number` - Number
   * * `text` - Text
   * * `multiple_choice` - Multiple choice
   * * `marks` - Marks
   * * `line` - Line
   * * `angle` - Angle
   * * `box` - Box
   * * `ellipse` - Ellipse
   * * `outline` - Outline
   * * `ranking` - Ranking
   */
  kind:
    | "likert"
    | "yes_no"
    | "choice"
    | "number"
    | "text"
    | "multiple_choice"
    | "marks"
    | "line"
    | "angle"
    | "box"
    | "ellipse"
    | "outline"
    | "ranking";
  /**
   * Empty if the answer is typed
   */
  choices: ScalePoint[];
  required: boolean;
  minimum: number | null;
  maximum: number | null;
  markable: boolean;
  /**
   * The most annotations; 0 unless the item is drawn
   */
  max_count: number;
  /**
   * Null if the item is always asked
   */
  condition: Condition | null;
}
export interface ScalePoint {
  value: number;
  label: string;
  /**
   * An image that illustrates it
   */
  example_url?: string;
}
export interface Condition {
  /**
   * The key of an earlier item
   */
  item: string;
  /**
   * Its values. For a drawn item, 1 is any annotation and 0 none
   */
  answers: number[];
}
export interface BlindedImage {
  slices: number;
  rows: number;
  columns: number;
  /**
   * Millimetres between slices, rows and columns
   *
   * @minItems 3
   * @maxItems 3
   */
  spacing: [number, number, number];
  /**
   * From one voxel to the next, in millimetres to the patient's left, back and top
   */
  steps: VoxelSteps;
  unit: string;
  /**
   * True for a radiograph, which has no plane or patient axes
   */
  is_projection: boolean;
  first_slice: number;
  /**
   * The first is the default
   */
  windows: GreyWindow[];
}
export interface VoxelSteps {
  /**
   * @minItems 3
   * @maxItems 3
   */
  column: [number, number, number];
  /**
   * @minItems 3
   * @maxItems 3
   */
  row: [number, number, number];
  /**
   * @minItems 3
   * @maxItems 3
   */
  slice: [number, number, number];
}
export interface GreyWindow {
  name: string;
  center: number;
  width: number;
}
export interface BlindedRead {
  page_url: string;
  api_url: string;
  /**
   * One per viewport, from left to right
   */
  pixels_urls: string[];
  id: string;
  answers_url: string;
  activity_url: string;
  session_url: string;
  login_url: string;
  study_name: string;
  instructions: string;
  /**
   * * `practice` - Practice
   * * `reading` - Reading
   * * `comparison` - Comparison
   */
  session_kind: "practice" | "reading" | "comparison";
  session_title: string;
  /**
   * From 1
   */
  position: number;
  count: number;
  previous: ReadAddresses | null;
  next: NextRead | null;
  /**
   * That of the first viewport
   */
  image: BlindedImage;
  /**
   * In the order of `pixels_urls`
   */
  viewports: BlindedViewport[];
  /**
   * The case's clinical history
   */
  history: string;
  /**
   * Null except for an aided read
   */
  overlay: ShownOverlay | null;
  /**
   * Set if the next read opens only after a POST to it
   */
  lock_url: string | null;
  /**
   * Whether the answers can no longer change
   */
  is_locked: boolean;
  items: AskedItem[];
  /**
   * By the key of an item or a note
   */
  answers: {
    [k: string]: SavedAnswer;
  };
  /**
   * Null except for a practice case that is finished
   */
  feedback: PracticeFeedback | null;
}
export interface ReadAddresses {
  page_url: string;
  api_url: string;
  /**
   * One per viewport, from left to right
   */
  pixels_urls: string[];
}
export interface NextRead {
  page_url: string;
  api_url: string;
  /**
   * One per viewport, from left to right
   */
  pixels_urls: string[];
  image: BlindedImage;
  viewports: BlindedViewport[];
}
export interface BlindedViewport {
  label: string;
  /**
   * Which of the compared images it belongs to, from 0. Null if it is not compared
   */
  compared_index: number | null;
  /**
   * Viewports with one index have one series type, and one window
   */
  series_index: number;
  /**
   * Whether its series is common to all arms
   */
  is_common: boolean;
  image: BlindedImage;
  placement: Placement;
}
/**
 * A rigid transform from an image's millimetres to those of the read's first image.
 */
export interface Placement {
  /**
   * The position of the first voxel
   *
   * @minItems 3
   * @maxItems 3
   */
  origin: [number, number, number];
  /**
   * The directions of its three axes
   */
  axes: [number, number, number][];
}
/**
 * An aided read's overlay, in voxels of the first viewport.
 */
export interface ShownOverlay {
  score: number | null;
  boxes: OverlayBox[];
  mask: OverlayMask | null;
}
export interface OverlayBox {
  label: string;
  score: number | null;
  lower: VoxelPosition;
  upper: VoxelPosition;
}
export interface VoxelPosition {
  slice: number;
  row: number;
  column: number;
}
export interface OverlayMask {
  start: VoxelPosition;
  size: VoxelPosition;
  /**
   * Base64 of a zlib stream of one bit per voxel, high bit first
   */
  bits: string;
}
export interface SavedAnswer {
  value: number | string | number[] | Mark[] | Annotation[] | null;
  /**
   * 0, with a null value, if no answer has been saved
   */
  version: number;
}
/**
 * An unrated point on a lesion, in voxels of the image as shown, from 0.
 */
export interface Mark {
  slice: number;
  row: number;
  column: number;
  /**
   * The key of a markable item
   */
  item: string;
  /**
   * The viewport's position; 0 if omitted
   */
  viewport?: number;
}
export interface PracticeFeedback {
  text: string;
  /**
   * The right answers, by item key
   */
  expected: {
    [k: string]: number | string | number[] | Mark[] | Annotation[] | null;
  };
}
export interface DisplayCheckResult {
  passed: boolean;
  problems: string[];
}
export interface DisplayReportRequest {
  /**
   * The grey levels of the patches whose digit the reader did not read correctly
   *
   * Items: * `0` - 0
   * * `64` - 64
   * * `128` - 128
   * * `192` - 192
   * * `255` - 255
   */
  missed_greys: (0 | 64 | 128 | 192 | 255)[];
  /**
   * In CSS pixels
   */
  screen_width: number;
  /**
   * In CSS pixels
   */
  screen_height: number;
  /**
   * In CSS pixels
   */
  window_width: number;
  /**
   * In CSS pixels
   */
  window_height: number;
  /**
   * Device pixels per CSS pixel
   */
  pixel_ratio: number;
  /**
   * In CSS pixels
   */
  card_width?: number;
  /**
   * * `canvas` - canvas
   * * `cornerstone` - cornerstone
   */
  renderer: "canvas" | "cornerstone";
}
/**
 * An unrated point on a lesion, in voxels of the image as shown, from 0.
 */
export interface MarkRequest {
  slice: number;
  row: number;
  column: number;
  /**
   * The key of a markable item
   */
  item: string;
  /**
   * The viewport's position; 0 if omitted
   */
  viewport?: number;
}
export interface NewAnswerRequest {
  /**
   * An item's key, or comment, unreadable or marks
   */
  item: string;
  /**
   * Null takes the answer back
   */
  value: number | string | number[] | MarkRequest[] | AnnotationRequest[] | null;
  /**
   * The version that this replaces; 0 for none
   */
  base_version: number;
  /**
   * A request that is sent again with the same id is stored once
   */
  request_id: string;
}
export interface Receipt {
  value: number | string | number[] | Mark[] | Annotation[] | null;
  /**
   * 0, with a null value, if no answer has been saved
   */
  version: number;
  item: string;
  /**
   * Only for a practice case that is finished
   */
  feedback?: PracticeFeedback;
}
export interface StaleAnswer {
  value: number | string | number[] | Mark[] | Annotation[] | null;
  /**
   * 0, with a null value, if no answer has been saved
   */
  version: number;
  item: string;
  detail: string;
}
