<!--
  The goal lies on the floor of a slot, 5 cm deep, under a block, under a lid. The lid slides
  along x and the block along y. The peg starts above the lid, inside a fence and under a hood.
-->
<mujoco model="peg-push">
  <include file="bench.xml"/>
  <default>
    <default class="slider">
      <joint type="slide" frictionloss=".15" solimpfriction=".99 .99 .001" damping=".5"/>
    </default>
  </default>
  <worldbody>
    <body name="box" pos=".6 -.02 .12" childclass="solid">
      <geom name="floor" pos=".01 .02 -.06" size=".08 .08 .06" rgba=".85 .82 .75 1"/>
      <geom pos="-.045 .02 .025" size=".025 .08 .025"/>
      <geom pos=".055 .02 .025" size=".035 .08 .025" rgba=".35 .47 .65 .3"/>
      <geom pos="0 -.05 .025" size=".02 .01 .025" rgba=".35 .47 .65 .3"/>
      <geom pos="0 .09 .025" size=".02 .01 .025"/>
      <geom class="glass" pos="-.065 .02 .0775" size=".005 .08 .0275"/>
      <geom class="glass" pos=".085 .02 .0775" size=".005 .08 .0275"/>
      <geom class="glass" pos=".01 -.055 .0775" size=".07 .005 .0275"/>
      <geom class="glass" pos=".01 .095 .0775" size=".07 .005 .0275"/>
      <geom name="hood" class="glass" pos=".01 .02 .215" size=".08 .08 .005"/>
      <geom class="decor" pos=".085 .095 .1575" size=".003 .003 .0525"/>
      <geom class="decor" pos="-.065 .095 .1575" size=".003 .003 .0525"/>
      <site name="start" type="box" pos="0 .02 .086" size=".01 .02 .006" group="4"/>
      <site name="goal" pos="0 .02 .01" size=".01" rgba=".9 .1 .1 .8"/>
      <body name="lid" pos="0 .02 .0575">
        <joint name="lid" class="slider" axis="1 0 0" range="0 .05"/>
        <geom size=".025 .065 .0075" mass=".1" rgba=".95 .8 .3 .6"/>
      </body>
      <body name="block" pos="0 .02 .015">
        <joint name="block" class="slider" axis="0 1 0" range="0 .04"/>
        <geom size=".019 .02 .015" mass=".1" rgba=".1 .7 .25 .8"/>
      </body>
    </body>
    <body pos=".61 0 .247"><geom class="ceiling" size=".08 .08 .02"/></body>
    <camera name="whole" pos="1.25 -.95 .85" xyaxes=".73 .68 0 -.27 .29 .92"/>
    <camera name="close" pos=".67 -.24 .29" xyaxes=".97 .24 0 -.1 .41 .91"/>
  </worldbody>
  <keyframe>
    <key name="home" qpos="0 -0.2804 0 -2.6806 0 2.4002 0 0 0"/>
  </keyframe>
</mujoco>
