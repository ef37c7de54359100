/**
 * Coordinate transforms. World coordinates are millimetres from the first voxel of a read's first image, in LPS order.
 * The axes follow the acquired slices, so a tilted scan is rotated by its tilt, but never sheared.
 */

import type { ImageInfo, Placement, Vector, Voxel } from "../api";

/** Millimetres right and down from the centre of a slice's first pixel, or CSS pixels where stated. */
export type Point = [number, number];
export type Plane = keyof typeof DIRECTIONS;

/** Display directions, identical for acquired and reformatted planes so that both have the same orientation. */
const DIRECTIONS = {
  axial: { right: [1, 0, 0], down: [0, 1, 0], depth: [0, 0, 1] },
  coronal: { right: [1, 0, 0], down: [0, 0, -1], depth: [0, 1, 0] },
  sagittal: { right: [0, 1, 0], down: [0, 0, -1], depth: [1, 0, 0] },
} satisfies Record<string, Record<string, Vector>>;
export const PLANES = Object.keys(DIRECTIONS) as Plane[];
const EPSILON = 1e-6;

export function clamp(value: number, min: number, max: number): number {
  return Math.max(min, Math.min(max, value));
}

/** Rounds as the server does, so that a saved annotation equals the one that was sent. */
export function roundVoxel(voxel: Voxel): Voxel {
  const [slice, row, column] = [voxel.slice, voxel.row, voxel.column].map((value) => Math.round(value * 100) / 100 + 0);
  return { slice, row, column };
}

function dot(a: Vector, b: Vector): number {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

function sumWeightedVectors(...terms: [number, Vector][]): Vector {
  return [0, 1, 2].map((axis) => terms.reduce((sum, [weight, vector]) => sum + weight * vector[axis], 0)) as Vector;
}

function localToWorld({ origin, axes }: Placement, local: Vector): Vector {
  return sumWeightedVectors([1, origin], [local[0], axes[0]], [local[1], axes[1]], [local[2], axes[2]]);
}

function worldToLocal({ origin, axes }: Placement, world: Vector): Vector {
  const offset = sumWeightedVectors([1, world], [-1, origin]);
  return axes.map((axis) => dot(axis, offset)) as Vector;
}

/** Evenly spaced samples along a direction. */
interface Axis {
  direction: Vector;
  start: number;
  step: number;
  count: number;
}

/** The slices of a volume in one plane. */
export class Stack {
  constructor(
    readonly plane: Plane,
    readonly right: Axis,
    readonly down: Axis,
    readonly depth: Axis,
    /** The displacement from one slice's first pixel to the next slice's. */
    private readonly sliceStep: Vector,
    private readonly placement: Placement,
  ) {}

  /** A slice's width and height in millimetres. */
  get size(): Point {
    return [this.right.count * this.right.step, this.down.count * this.down.step];
  }

  get centre(): Point {
    return [(this.size[0] - this.right.step) / 2, (this.size[1] - this.down.step) / 2];
  }

  sliceToWorld(index: number, point: Point): Vector {
    return localToWorld(this.placement, this.sliceToLocal(index, point));
  }

  private sliceToLocal(index: number, [x, y]: Point): Vector {
    const { right, down, depth } = this;
    return sumWeightedVectors(
      [right.start + x, right.direction],
      [down.start + y, down.direction],
      [depth.start, depth.direction],
      [index, this.sliceStep],
    );
  }

  /** Returns the slice index of `world`, neither rounded nor clamped to the stack. */
  getFractionalIndex(world: Vector): number {
    return (dot(worldToLocal(this.placement, world), this.depth.direction) - this.depth.start) / this.depth.step;
  }

  getNearestIndex(world: Vector): number {
    return clamp(Math.round(this.getFractionalIndex(world)), 0, this.depth.count - 1);
  }

  /** Returns the orthogonal projection of `world` onto the slice at `index`. */
  projectOntoSlice(world: Vector, index: number): Point {
    const offset = sumWeightedVectors([1, worldToLocal(this.placement, world)], [-1, this.sliceToLocal(index, [0, 0])]);
    return [dot(offset, this.right.direction), dot(offset, this.down.direction)];
  }

  /** The anatomical direction letters, as [[left, right], [top, bottom]]. */
  get orientationLabels(): [string[], string[]] {
    const getAxisLabels = ({ direction }: Axis) => {
      const axis = direction.findIndex(Boolean);
      const pair = [..."RL AP IS".split(" ")[axis]];
      return direction[axis] > 0 ? pair : pair.reverse();
    };
    return [getAxisLabels(this.right), getAxisLabels(this.down)];
  }
}

export class Geometry {
  readonly acquiredStack: Stack;
  readonly stacks: Record<Plane, Stack>;

  constructor(
    readonly info: ImageInfo,
    private readonly placement: Placement,
  ) {
    const { steps, spacing, slices, rows, columns } = info;
    const plane = PLANES.find((plane) => {
      const { right, down } = DIRECTIONS[plane];
      return dot(right, steps.column) > EPSILON && dot(down, steps.row) > EPSILON;
    })!;
    const { right, down, depth } = DIRECTIONS[plane];
    this.acquiredStack = new Stack(
      plane,
      { direction: right, start: 0, step: spacing[2], count: columns },
      { direction: down, start: 0, step: spacing[1], count: rows },
      { direction: depth, start: 0, step: spacing[0], count: slices },
      steps.slice,
      placement,
    );
    const stacks = PLANES.map((otherPlane) => [
      otherPlane,
      otherPlane === plane ? this.acquiredStack : this.createReformattedStack(otherPlane),
    ]);
    this.stacks = Object.fromEntries(stacks);
  }

  voxelToWorld({ slice, row, column }: Voxel): Vector {
    const { steps } = this.info;
    const local = sumWeightedVectors([slice, steps.slice], [row, steps.row], [column, steps.column]);
    return localToWorld(this.placement, local);
  }

  /** Returns the voxel coordinates of `world`, neither rounded nor clamped to the volume. */
  worldToVoxel(world: Vector): Voxel {
    const slice = this.acquiredStack.getFractionalIndex(world);
    const [x, y] = this.acquiredStack.projectOntoSlice(world, slice);
    return { slice, row: y / this.acquiredStack.down.step, column: x / this.acquiredStack.right.step };
  }

  /** Moves the volume, so that a fixed world position lies `sliceCount` slices further along `stack`. */
  shiftSlices(stack: Stack, sliceCount: number): void {
    const [start, end] = [0, sliceCount].map((index) => stack.sliceToWorld(index, [0, 0]));
    this.placement.origin = sumWeightedVectors([1, this.placement.origin], [1, start], [-1, end]);
  }

  containsVoxel({ slice, row, column }: Voxel): boolean {
    const isInRange = (coordinate: number, count: number) => coordinate >= -0.5 && coordinate < count - 0.5;
    return isInRange(slice, this.info.slices) && isInRange(row, this.info.rows) && isInRange(column, this.info.columns);
  }

  private createReformattedStack(plane: Plane): Stack {
    const [right, down, depth] = Object.values(DIRECTIONS[plane]).map((direction) =>
      this.createCoveringAxis(direction),
    );
    return new Stack(plane, right, down, depth, sumWeightedVectors([depth.step, depth.direction]), this.placement);
  }

  /** Returns an axis along `direction` that covers the volume. Without tilt, its samples coincide with voxels. */
  private createCoveringAxis(direction: Vector): Axis {
    const { right, down, depth } = this.acquiredStack;
    const { step } = [right, down, depth].find((axis) => dot(axis.direction, direction))!;
    const { steps, slices, rows, columns } = this.info;
    const edges = [
      (columns - 1) * dot(steps.column, direction),
      (rows - 1) * dot(steps.row, direction),
      (slices - 1) * dot(steps.slice, direction),
    ];
    const first = Math.floor(edges.reduce((sum, edge) => sum + Math.min(0, edge), 0) / step + EPSILON);
    const last = Math.ceil(edges.reduce((sum, edge) => sum + Math.max(0, edge), 0) / step - EPSILON);
    return { direction, start: first * step, step, count: last - first + 1 };
  }
}
